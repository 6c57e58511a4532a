"""One file per kind of step. A step observes, decides and names a job; it knows no engine."""
