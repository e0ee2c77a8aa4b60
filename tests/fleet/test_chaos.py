from contextlib import closing

from bench.chaos import Cluster, chaos
from tests.support.servers import Postgres


async def test_runs_end_or_give_a_reason_and_no_unsafe_effect_repeats(postgres, redis, tmp_path):
    # A server of its own, since it is restarted. The fixture skips the test where there is none to run.
    with Postgres() as own, closing(Cluster(own, redis, tmp_path, lease=1.5)) as cluster:
        report = await chaos(cluster, runs=200, seconds=5)
    assert report["problems"] == []
    assert report["outcomes"]["SUCCEEDED"] >= 50
