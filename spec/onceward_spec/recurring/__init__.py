"""The recurring-missions contract."""
