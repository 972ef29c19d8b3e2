ignored:
  # Each platform has its own versions of these packages.
  - DL3008
  - DL3013
  # PLATFORM names a stage, which has no tag.
  - DL3006
