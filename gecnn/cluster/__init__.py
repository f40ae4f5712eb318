"""The master's loop, its workers and the processes that they supervise."""
