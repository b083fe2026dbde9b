"""Speed, memory and the alarm, measured beside peers in the same run. All data here is made up."""
