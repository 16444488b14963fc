"""Calling the agents on a Dask cluster. The runner, the store and all scoring stay behind.

coordinator  `entry` packs a parcel, and `crew` deals the cues out
  worker     `relay` passes bytes on, and ends a host that nobody wants
    host     one process for each run, in which `host` casts the agents
"""
