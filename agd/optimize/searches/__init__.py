"""Line searches. Each sees f only as a function of the step length."""
