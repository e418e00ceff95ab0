"""Readers for the public data sets. Each returns None for a folder that is not its own."""

from cityguard_ray.data.readers.published import infrared, visible

# Each with what it takes the levels of folders for. The lists and file names tell the rest.
READERS = {
    visible.read_msmt17: ("split", "identity"),
    visible.read_mars: ("split", "identity"),
    infrared.read_sysu: ("camera", "identity"),
    infrared.read_regdb: ("camera", "identity"),
    visible.read_occluded_or_partial: ("split", "identity"),
    visible.read_cuhk02: ("camera", "camera"),
    visible.read_viper: ("camera",),
    visible.read_ward: (),
    visible.read_pku: ("identity",),
}
PUBLIC_LAYOUTS = frozenset({
    "market1501", "msmt17", "mars", "sysu-mm01", "regdb", "partial-reid", "occluded-reid",
    "partial-ilids", "cuhk02", "viper", "ward", "pku-reid",
})  # fmt: skip
