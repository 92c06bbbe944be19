"""What calls and runs cost, and where list prices come from."""
