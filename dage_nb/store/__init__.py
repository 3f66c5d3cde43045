"""What is kept in `.dage/`: journals, reusable results and recordings."""
