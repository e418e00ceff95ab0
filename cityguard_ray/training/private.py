from cityguard_ray.settings import Settings


class PrivateConfig(Settings):
    epsilon: float | None = None


def check_private(*a, **k): ...
def train_privately(*a, **k): ...
