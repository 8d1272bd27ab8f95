"""Opening a saved model of this release or an earlier one."""
