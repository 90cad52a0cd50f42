"""Which rules apply to a request, and in which order."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mhs.config import EngineSettings
from mhs.engine.rules.base import HopRule, Services
from mhs.engine.rules.error_page import ErrorPageRule
from mhs.engine.rules.host_lists import HostListsRule
from mhs.engine.rules.redirect import RedirectRule
from mhs.engine.rules.resend import ResendRule
from mhs.engine.rules.retry import RetryRule
from mhs.request import Options, may_repeat

if TYPE_CHECKING:  # these are slow to import, and most engines need none
    from mhs.engine.rules.cache import SharedCache
    from mhs.engine.rules.playback import PlaybackRule
    from mhs.engine.rules.record import Recording
    from mhs.engine.rules.robots import RobotsFiles


class RuleBook:
    """An engine has one. It keeps whatever its rules share between requests."""

    def __init__(self, settings: EngineSettings, services: Services) -> None:
        self._settings = settings
        self._services = services
        self._robots: RobotsFiles | None = None
        self._cache: SharedCache | None = None
        self._always: list[HopRule] = [ResendRule()]
        self.host_lists = HostListsRule(settings.allow_hosts, settings.deny_hosts)
        if settings.allow_hosts or settings.deny_hosts:
            self._always.append(self.host_lists)
        self.recording: Recording | None = None
        self.playback: PlaybackRule | None = None
        if settings.record:
            from mhs.engine.rules import record

            self.recording = record.Recording(settings, services)
        if settings.replay:
            from mhs.engine.rules import playback

            self.playback = playback.PlaybackRule(settings.replay, services)
        elif settings.cache_dir:
            from mhs.engine.rules import cache

            self._cache = cache.SharedCache(settings, services)

    def rules_for(
        self, options: Options, is_internal: bool = False, of_client: Sequence[HopRule] = ()
    ) -> list[HopRule]:
        """A request of the engine's own obeys robots.txt only if its options say so."""
        settings = self._settings
        rules = [*self._always, *of_client]
        if self.recording:  # first, so that it sees the others' refusals and answers
            rules.insert(0, self.recording.rule_for(is_internal))
        if self.playback:  # in place of robots.txt, whose refusals are in the recording
            rules.append(self.playback)
        elif options.robots or (settings.robots and not is_internal):
            rules.append(self._robots_rule(options))
        if self._cache:  # after the rules that refuse, which so apply to a stored page too
            rules.append(self._cache.rule_for(options))
        if options.follow_redirects is not False:
            rules.append(RedirectRule(settings.max_redirects))
        retries = settings.retries
        if options.retries is not None:
            retries = min(options.retries, max(settings.retries, settings.max_retries))
        rules.append(RetryRule(retries if may_repeat(options) else 0, settings.retry_delay))
        rules.append(ErrorPageRule())
        return rules

    def _robots_rule(self, options: Options) -> HopRule:
        from mhs.engine.rules import robots

        self._robots = self._robots or robots.RobotsFiles(self._services)
        return robots.RobotsRule(self._robots, options, self._settings)

    def close(self) -> None:
        if self.recording:
            self.recording.close()
        if self._cache:
            self._cache.cache.close()
