"""Private counts of people from camera to camera."""

from cityguard_ray.gallery.flows.private import flow_series, private_flows, released_flows
from cityguard_ray.gallery.flows.query import FlowQuery

__all__ = ["FlowQuery", "flow_series", "private_flows", "released_flows"]
