"""`plantgate run`: start the gateway."""

from gateway.cli.shared import ConfigOption, config_path, wrong_usage_on


def run(config: ConfigOption = None) -> None:
    """Run the gateway. Ctrl+C or SIGTERM stops it cleanly, and SIGHUP reloads the config."""
    import uvloop

    from gateway.cli.logs import configure_logging
    from gateway.config.problems import ConfigError
    from gateway.daemon import serve
    from gateway.runtime.allocator import configure_allocator
    from gateway.runtime.reloading import load_to_run

    configure_allocator()
    configure_logging()
    with wrong_usage_on(ConfigError):
        uvloop.run(serve(load_to_run(config_path(config))))
