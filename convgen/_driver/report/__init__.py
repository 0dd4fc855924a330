"""`artifact.report()`: a kernel or a network in pictures, as one page that fetches nothing."""
