"""What a study does with records after `init`: adding, updating, retracting and erasing them."""
