"""Running the trials of a study in worker processes: launching, claiming trials, heartbeats and recovery."""
