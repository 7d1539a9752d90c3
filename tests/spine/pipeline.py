"""The collector and the scoring job in this process, for tests that need many passes."""

from tests.support import PAYMENT_TEMPLATE, request_of
from truepath_analytics.fidelity import parse_template
from truepath_analytics.jobs.scoring import ScoringJob
from truepath_analytics.runs.backlog import Backlog
from truepath_analytics.runs.closing import Waits
from truepath_analytics.runs.library import Library
from truepath_analytics.runs.table import RunTable, Selection
from truepath_collector.collector import Collector


class Pipeline:
    def __init__(self, database, template=PAYMENT_TEMPLATE, grace=0, idle=0):
        self.database, self.waits = database, Waits(grace=grace, idle=idle)
        self.library = Library([parse_template(template, "test")])
        self.collector, self.table = Collector(database), RunTable(database)
        self.restart()

    def restart(self):
        self.job = ScoringJob(self.database, self.library, self.waits)

    def store(self, *spans, imported=False):
        self.collector.receive(request_of(spans), imported=imported).stored.result()

    def send(self, *spans, imported=False):
        self.store(*spans, imported=imported)
        return self.runs()

    def runs(self):
        self.job.catch_up()
        return {run.id: run for run in self.table.summaries(Selection())}

    def full(self, run_id):
        return next(self.table.runs([self.table.summary(run_id)]))

    def spans(self):
        return Backlog(self.database).count_spans()[0]
