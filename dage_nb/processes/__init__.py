"""Child processes that can be ended whole, and that never outlive their run."""
