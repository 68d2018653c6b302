def test_config_pause_and_resume(rig):
    policy = {"queue": "jobs", "max_attempts": 10, "backoff": "1s..15m", "id_retention": "forever"}
    assert rig.run("config").record == policy | {"paused": False}
    assert not rig.queue.inspect().exists
    rig.run("config", "--max-attempts", 3, "--backoff", "500ms..1h30m", "--id-retention", "7d")
    assert rig.run("pause").record["status"] == "paused"
    changed = {"max_attempts": 3, "backoff": "500ms..1h30m", "id_retention": "7d", "paused": True}
    assert rig.run("config").record == policy | changed
    assert "paused" in rig.run("claim", code=3).err
    assert rig.run("resume").record["paused"] is False
    assert "longer" in rig.run("config", "--backoff", "1h..1s", code=2).err
