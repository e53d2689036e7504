"""What people see of a run: alerts, the panels of the live page, and the report."""
