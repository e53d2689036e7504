"""Running a rig: plans, the engine, campaigns, walk-throughs, the queue, monitoring and bring-up."""
