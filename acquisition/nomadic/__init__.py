"""Sessions: users that are parked on tables, or carried under a tracker, captured at fixed intervals."""
