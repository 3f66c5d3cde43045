"""Tables, series and arrays. No module here imports their libraries before it meets one."""
