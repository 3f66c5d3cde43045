"""Shows the changes that stored runs made, takes them back, and puts them in place again."""
