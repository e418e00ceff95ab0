import pytest

from cityguard_ray.errors import InputError
from cityguard_ray.federated.config import load_federation_config
from cityguard_ray.federated.protocols import make_splits, name_sites
from cityguard_ray.federated.transport.placement import client_needs
from cityguard_ray.runtime.capacity import Nodes

PAPER = ["/data/MS", "/data/C2", "/data/C3", "/data/M"]


def splits(data=PAPER, target=None, pins=(), **changes):
    found = make_splits(name_sites(data, pins), target, load_federation_config(overrides=changes))
    assert len({split.name for split in found}) == len(found)
    return [
        "+".join(site.name for site in split.sites)
        + f">{split.target.name if split.target else ','.join(split.tested)}"
        for split in found
    ]


def test_the_papers_three_protocols():
    assert splits(protocol="I") == ["C2+C3+M>MS", "MS+C3+M>C2", "MS+C2+M>C3", "MS+C2+C3>M"]
    assert splits(PAPER[:3], "/data/M") == ["MS+C2+C3>M"]
    assert splits(PAPER[:3], "/data/M", protocol="II") == ["MS+C3>M", "MS+C2>M"]
    assert splits(protocol="II")[2:] == ["MS+M>C3", "MS+C2>C3", "MS+C3>M", "MS+C2>M"]
    assert splits(PAPER[1:], protocol="III") == ["C2+C3+M>C2,C3,M"]
    assert splits(PAPER[1:], "/data/M", protocol="III") == ["C2+C3+M>M"]


def test_the_references_rearrange_the_sites():
    assert splits(PAPER[:2], "/data/M", method="alone") == ["MS>M", "C2>M"]
    assert splits(PAPER[:2], method="alone", protocol="III") == ["MS>MS", "C2>C2"]
    assert splits(PAPER[:2], "/data/M", method="pooled") == ["pooled>M"]


def test_sites_get_distinct_names_that_are_safe_as_folders():
    data = ["/a/crops", "/b/Crops", "/c/crops-2", "/d/<gare du nord>/manifest.csv", "/e/list.csv"]
    names = ["crops", "Crops-2", "crops-2-2", "gare-du-nord", "list"]
    assert [site.name for site in name_sites(data)] == names
    assert [site.name for site in name_sites(["/data", "/data"], ["a", "b"])] == ["data", "data-2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "/data/M"}, "also the source 'M'"),
        ({"target": "/data/C2/../M/manifest.csv"}, "also the source 'M'"),
        ({"target": "/data/other", "protocol": "III"}, "none of them"),
        ({"data": ["/data/M", "/data/M/"]}, "same data"),
        ({"data": PAPER[:2], "protocol": "II"}, "needs 3 or more"),
        ({"pins": ["a"]}, "4 sites and 1 `pins="),
        ({"quorum": 4, "protocol": "I"}, "only 3 sites"),
        ({"method": "pooled", "pins": list("abcd")}, "in one place"),
        ({"method": "fedavg"}, "'fedpav'"),
        ({"method": "fedpav", "styles.epsilon": 1}, "no style bank"),
        ({"styles.epsilon": 0}, "styles.epsilon"),
        ({"styles.epsilon": 1, "styles.bank": "local"}, "Only the global"),
        ({"private.epsilon": 1}, "cannot be private"),
        ({"model.camera_attention.enabled": True}, "no site's cameras"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        splits(**arguments)


def test_clients_share_what_their_nodes_have():
    def needs(nodes, pins=(), device="auto"):
        found = client_needs(Nodes([(n, 1) for n in nodes]), name_sites(PAPER[:3], pins), device)
        return [(need["CPU"], need.get("GPU")) for need in found.values()]

    assert needs([{"CPU": 8}]) == [(2, None)] * 3
    assert needs([{"CPU": 2}]) == [(0.5, None)] * 3
    assert needs([{"CPU": 8, "GPU": 1}]) == [(1, 0.333)] * 3
    nodes = [{"CPU": 8, "a": 1, "b": 1}, {"CPU": 4, "GPU": 2, "c": 1}]
    assert needs(nodes, list("abc")) == [(4, None), (4, None), (1, 1)]
    with pytest.raises(InputError, match="has no d"):
        needs(nodes, list("abd"))
    with pytest.raises(InputError, match="has no GPU"):
        needs(nodes, list("abc"), "gpu")
