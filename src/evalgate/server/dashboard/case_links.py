"""Links a suite run's histograms and confusion matrix to its list of cases."""

from dataclasses import dataclass
from urllib.parse import quote, urlencode

from evalgate.reports.distributions import HistogramBin
from evalgate.reports.slices import label_key

_LONGEST_NAME = 200


@dataclass(frozen=True, slots=True)
class CaseLinks:
    run_id: str

    def bar(self, metric: str, counted: HistogramBin) -> str:
        return self._link("", metric=metric, atLeast=counted["least"], atMost=counted["greatest"])

    def cell(self, expected: str, predicted: str | None) -> str:
        given = {} if predicted is None else {"predicted": label_key(predicted)}
        return self._link("", expected=label_key(expected), **given)

    def case(self, name: str) -> str:
        if 0 < len(name) <= _LONGEST_NAME and name.isprintable():
            return self._link("/case", name=name)
        return self._link("", q=name.partition("\n")[0][:_LONGEST_NAME])

    def _link(self, path: str, /, **query: object) -> str:
        encoded = urlencode(query, errors="replace", quote_via=quote)
        return f"/suite-runs/{self.run_id}{path}?{encoded}"
