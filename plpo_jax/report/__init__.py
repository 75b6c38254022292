"""`plpo report`: runs compared on one page."""
