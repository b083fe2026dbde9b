"""The calls, by area. Each is written once, for both clients: see `aftercast.steps`."""
