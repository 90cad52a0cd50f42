"""Which rules apply to a request, and in which order."""

from mhs.config import EngineSettings
from mhs.engine.rules.base import HopRule
from mhs.engine.rules.error_page import ErrorPageRule
from mhs.engine.rules.redirect import RedirectRule
from mhs.engine.rules.resend import ResendRule
from mhs.engine.rules.retry import PauseHost, RetryRule
from mhs.request import Options, may_repeat


class RuleBook:
    """An engine has one. It keeps whatever its rules share between requests."""

    def __init__(self, settings: EngineSettings, pause_host: PauseHost) -> None:
        self._settings = settings
        self._pause_host = pause_host

    def rules_for(self, options: Options) -> list[HopRule]:
        settings = self._settings
        rules: list[HopRule] = [ResendRule()]
        if options.follow_redirects is not False:
            rules.append(RedirectRule(settings.max_redirects))
        retries = settings.retries
        if options.retries is not None:
            retries = min(options.retries, max(settings.retries, settings.max_retries))
        rules.append(RetryRule(retries if may_repeat(options) else 0, settings, self._pause_host))
        rules.append(ErrorPageRule())
        return rules
