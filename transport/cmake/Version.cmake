# The one place that gives the version. It moves with the first heading of CHANGELOG.md.
set(MESHCOMMS_VERSION 0.2.0)
