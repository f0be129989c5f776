"""Batches, on a local cluster and on a scheduler and workers of their own. Everything listens on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import geopandas
import pandas as pd
import psutil
import pytest
import shapely
from distributed import Client

import sar2map
from sar2map.data import simulate
from sar2map.workflows import cluster as cluster_module
from sar2map.workflows.batch_task import SceneTask, absolute
from sar2map.workflows.cli import main
from sar2map.workflows.tables import write_csv

SCENE = simulate(11, (400, 400), shift_px=(15, -9))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    scene, map_ = SCENE.write(tmp_path_factory.mktemp("pair"))
    assert sar2map.register(scene, map_).status == "registered"  # and the workers find the kernels compiled
    return scene, map_


def namesakes(scene, folder, count):
    for k in range(count):
        (folder / f"day{k}").mkdir()
    return [Path(shutil.copy(scene, folder / f"day{k}")) for k in range(count)]


def records(folder):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob("*/result.json")}


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


def test_each_scene_is_recorded_whatever_becomes_of_it_and_a_rerun_resumes(pair, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    good, out = namesakes(pair[0], tmp_path, 2), tmp_path / "out"
    foreign, broken = simulate(12, (400, 400)).write(tmp_path / "foreign")[0], tmp_path / "broken.tif"
    broken.write_bytes(pair[0].read_bytes()[:100])
    scenes = [*map(str, good), "day0/scene.tif", str(broken), str(foreign), "missing.tif"]
    options = ["--map", str(pair[1]), "-o", "out", "--outputs", "raster", "--workers", "1"]
    assert main(["batch", *scenes, *options]) == 2
    assert "2 registered, 1 refused, 2 failed" in capsys.readouterr().out

    table, footprints = pd.read_csv(out / "summary.csv"), geopandas.read_file(out / "footprints.gpkg")
    assert table.status.tolist() == footprints.status.tolist() == ["registered"] * 2 + ["failed", "refused", "failed"]
    assert table.reason.notna().tolist() == [False, False, True, True, True]
    assert table.scene[4] == str(tmp_path / "missing.tif")
    assert sorted(path.parent.name for path in out.glob("*/registered.tif")) == sorted(table.folder[:2])
    truth = shapely.Polygon(SCENE.truth([(0, 0), (400, 0), (400, 400), (0, 400)]))
    assert footprints.to_crs(SCENE.crs).geometry[0].hausdorff_distance(truth) < 10

    finished = records(out)
    shutil.copy(pair[0], broken)
    assert main(["batch", *scenes[:-1], *options]) == 3
    assert len(records(out)) == 4 and finished.items() <= records(out).items()
    assert pd.read_csv(out / "summary.csv").iloc[:2].equals(table.iloc[:2])

    changed = sar2map.batch(good, pair[1], out, outputs="raster", model="shift")
    assert changed.reason.str.contains("other settings").all() and finished.items() <= records(out).items()
    changed = sar2map.batch(good[:1], pair[1], out, outputs="", model="affine", overwrite=True)
    assert changed.model.tolist() == ["affine"] and not (out / changed.folder[0] / "registered.tif").exists()


def test_a_batch_that_the_first_release_began_resumes(pair, tmp_path):
    sar2map.batch(pair[0], pair[1], tmp_path, outputs="")
    (stamp,), finished = tmp_path.glob("*/job.json"), records(tmp_path)
    settings = {"maps": [str(pair[1])], "solver": "relaxation", "model": "auto", "ignore_georeferencing": False}
    settings |= {"outputs": ["raster", "vrt", "points", "matches", "report"]}
    settings = json.loads(stamp.read_text())["settings"] | settings
    stamp.write_text(json.dumps({"run": "earlier", "seconds": 1.0, "settings": settings}))
    assert sar2map.batch(pair[0], pair[1], tmp_path).status.tolist() == ["registered"]
    assert records(tmp_path) == finished


def test_text_in_a_table_is_never_a_formula(tmp_path):
    write_csv(pd.DataFrame({"reason": ["=1+1", "@a", "plain"], "level": -1.5}), tmp_path / "table.csv")
    assert pd.read_csv(tmp_path / "table.csv").to_numpy().tolist() == [["'=1+1", -1.5], ["'@a", -1.5], ["plain", -1.5]]


def test_names_serve_on_any_worker_and_linked_files_keep_their_companions(pair, tmp_path, monkeypatch):
    """As in an archive under git-annex or DVC, where each file is a link to a blob with another name."""
    monkeypatch.chdir(tmp_path)
    geopandas.read_file(pair[1]).query("kind == 'field'").to_file("map.shp")
    for k, part in enumerate(sorted(Path().glob("map.*"))):
        part.symlink_to(part.rename(f"blob{k}"))
    assert sar2map.batch(pair[0], "map.shp", "out", outputs="").status.tolist() == ["registered"]
    assert absolute("out/../map.shp") == str(tmp_path / "map.shp")
    assert absolute('NETCDF:"a.h5"://grids/HH') == f'NETCDF:"{tmp_path / "a.h5"}"://grids/HH'


def test_a_scene_that_kills_its_workers_is_recorded(pair, tmp_path):
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        summary = sar2map.batch(pair[0], pair[1], tmp_path, solver=lambda problem: os._exit(1))
    assert summary.status.tolist() == ["failed"] and "died" in summary.reason[0]


def test_the_local_cluster_listens_on_loopback_alone():
    def listening():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return {each.laddr for process in processes for each in process.net_connections() if each.status == "LISTEN"}

    before = listening()
    with cluster_module._client(None, 1):
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}


@pytest.fixture
def cluster(tmp_path):
    """The address of a scheduler, and its two workers."""
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    file, processes = tmp_path / "scheduler.json", []

    def start(kind, *words):
        command = [sys.executable, "-m", f"distributed.cli.dask_{kind}", *common, "--scheduler-file", file, *words]
        processes.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny")
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        with Client(address) as client:
            client.wait_for_workers(2, timeout=300)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_nothing_is_lost_or_written_twice_when_a_worker_is_killed(pair, cluster, tmp_path):
    (address, workers), scenes, out = cluster, namesakes(pair[0], tmp_path, 10), tmp_path / "out"
    victim = psutil.Process(workers[0].pid)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(sar2map.batch, scenes, pair[1], out, scheduler=address, overwrite=True, outputs="raster")
        wait_for(lambda: running.done() or (records(out) and any("day" in file.path for file in victim.open_files())))
        victim.kill()
        finished = records(out)
        summary = running.result()
    assert 0 < len(finished) < len(scenes)
    assert summary.scene.tolist() == [str(scene.resolve()) for scene in scenes]
    assert (summary.status == "registered").all()
    assert len(records(out)) == len(scenes) and finished.items() <= records(out).items()
    for name in summary.folder:
        assert {path.name for path in (out / name).iterdir()} == {
            "job.json",
            "result.json",
            "registered.tif",
            "registered.qml",
        }
        assert SCENE.errors_px(sar2map.load(out / name)).max() < 1


def test_what_would_fail_every_scene_is_raised_before_any_work(pair, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_S", 0.3)
    with pytest.raises(sar2map.InputError, match="nowhere"):
        sar2map.batch([pair[0]], tmp_path / "nowhere.shp", tmp_path)
    for options in ({"outputs": "film"}, {"solver": "guess"}, {"crs": "EPSG:0"}, {"pixel_size": -1}, {"workers": 0}):
        with pytest.raises(sar2map.InputError):
            sar2map.batch([pair[0]], pair[1], tmp_path, **options)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(sar2map.InputError, match="Cannot reach"):
            sar2map.batch([pair[0]], pair[1], tmp_path, scheduler=f"127.0.0.1:{closed.getsockname()[1]}")
    (tmp_path / "summary.csv").write_text("my own table")
    with pytest.raises(sar2map.OutputError, match="already exists"):
        sar2map.batch([pair[0]], pair[1], tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["summary.csv"]


@pytest.mark.skipif(sys.platform == "win32", reason="signals a process group, as a POSIX terminal does")
def test_ctrl_c_stops_a_batch_without_a_traceback(pair, tmp_path):
    start = "import signal, sys; from sar2map.workflows.cli import main; "
    start += (
        "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"  # a background shell ignores it
    )
    words = ["batch", *namesakes(pair[0], tmp_path, 30), "--map", pair[1], "-o", tmp_path / "out", "--workers", "1"]
    command = [sys.executable, "-c", start, *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        next(line for line in process.stderr if line.startswith("[1/30]"))
        os.killpg(process.pid, signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 130 and "Traceback" not in rest and rest.endswith("sar2map: interrupted.\n")
    assert 0 < len(records(tmp_path / "out")) < 30


def test_a_rerun_does_again_the_scenes_whose_inputs_have_changed(pair, tmp_path):
    scenes, out, map_ = namesakes(pair[0], tmp_path, 3), tmp_path / "out", shutil.copy(pair[1], tmp_path)

    def batch():
        before = records(out)
        summary = sar2map.batch(scenes, map_, out, outputs="", workers=1)
        paths = [out / name / "result.json" for name in summary.folder]
        return summary.status.tolist(), [records(out)[path] != before.get(path) for path in paths]

    batch()
    shutil.copy(simulate(12, (400, 400)).write(tmp_path / "foreign")[0], scenes[0])
    shutil.copy(pair[0], scenes[1])
    scenes[2].unlink()
    assert batch() == (["refused", "registered", "registered"], [True, False, False])
    del scenes[::2]
    fields = geopandas.read_file(map_)
    fields.set_geometry(fields.translate(30)).to_file(map_, layer=geopandas.list_layers(map_).name[0])
    assert batch() == (["registered"], [True])


def test_a_failed_overwrite_leaves_the_earlier_result_and_its_stamp(pair, tmp_path, monkeypatch):
    def register(run):
        task = SceneTask(str(pair[0]), [str(pair[1])], [], tmp_path, {}, writing, True, run)
        return task._register()["status"], task.folder

    def fill_disk(*_):
        raise OSError("No space left on device")

    writing = {"outputs": ["points"], "crs": None, "resolution": None, "like": None}
    status, folder = register("first")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setattr("sar2map.workflows.writing.write_record", fill_disk)
    with pytest.raises(sar2map.OutputError, match="No space"):
        register("second")
    assert status == "registered" and len(before) == 3
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_a_scene_that_kills_its_worker_does_not_fail_the_one_behind_it(pair, tmp_path, monkeypatch):
    """The worker is also slower to restart than Dask will wait for."""

    def work(task):
        time.sleep(0.2)
        return os._exit(1) if "day0" in task.scene else {"scene": task.scene, "status": "refused", "reason": "Sound."}

    monkeypatch.setattr(SceneTask, "work", work)
    settings = {
        "scheduler.allowed-failures": 0,
        "scheduler.worker-saturation": "inf",
        "deploy.lost-worker-timeout": "1ms",
    }
    with dask.config.set({f"distributed.{key}": value for key, value in settings.items()}):
        summary = sar2map.batch(namesakes(pair[0], tmp_path, 3), pair[1], tmp_path / "out", workers=1)
    assert summary.status.tolist() == ["failed", "refused", "refused"] and "died" in summary.reason[0]


def test_a_batch_ends_when_its_cluster_has_lost_every_worker(pair, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "WORKERLESS_S", 0.5)
    scenes = namesakes(pair[0], tmp_path, 3)
    summary = sar2map.batch(scenes, pair[1], tmp_path / "out", scheduler=cluster[0], solver=lambda problem: os._exit(1))
    assert summary.reason.str.contains("lost its last worker").all() and (tmp_path / "out/summary.csv").exists()


def test_local_workers_are_no_more_than_a_containers_quota(pair, tmp_path, monkeypatch):
    def start(scheduler, workers):
        raise sar2map.OutputError(f"{workers} workers")

    monkeypatch.setenv("SAR2MAP_THREADS", "64")
    monkeypatch.setattr(cluster_module, "cpu_count", lambda: 3)
    monkeypatch.setattr(cluster_module, "_client", start)
    with pytest.raises(sar2map.OutputError, match=r"^3 workers"):
        sar2map.batch(namesakes(pair[0], tmp_path, 5), pair[1], tmp_path / "out")
