"""mhs-server: a supervisor process, and the instances that it forks."""
