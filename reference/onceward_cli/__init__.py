"""What the commands of the checker and of the service share."""
