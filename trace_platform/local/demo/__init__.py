"""What `trace-platform up --demo` adds: a home of its own, and traffic to look at."""
