"""LeRobot data sets: Parquet files with a row for each frame, beside the cameras' videos."""
