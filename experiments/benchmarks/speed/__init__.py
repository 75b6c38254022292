"""`make bench`: this project and its peers on the same work, each in a process and an environment of its own."""
