"""The simulated GPU, noting how long each step's grammars kept it waiting."""

import os
import time

from vllm.v1.structured_output import StructuredOutputManager

from deployments.engine.cpu.paced import PacedWorker


class MaskTimingWorker(PacedWorker):
    """Between its two calls of a step, the synchronous engine does nothing but fill masks.

    Stock advances each grammar by its token after the step, and grammargate just before the next mask.
    So that they can be compared, the time that the scheduler spends on that is noted too.
    """

    def load_model(self, **options):
        super().load_model(**options)
        self.accept_s, accept = 0.0, StructuredOutputManager.accept_tokens

        def timed(*args):
            start = time.perf_counter()
            accepted = accept(*args)
            self.accept_s += time.perf_counter() - start
            return accepted

        StructuredOutputManager.accept_tokens = timed

    def execute_model(self, scheduler_output):
        output = super().execute_model(scheduler_output)
        self.executed_at = time.perf_counter(), time.process_time()
        return output

    def sample_tokens(self, grammars):
        if grammars is not None:
            wait_s, cpu_s = time.perf_counter() - self.executed_at[0], time.process_time() - self.executed_at[1]
            with open(os.environ["MASK_TIMES"], "a") as times:
                print(len(grammars.grammar_bitmask), wait_s, cpu_s, wait_s + self.accept_s, file=times)
        self.accept_s = 0.0
        return super().sample_tokens(grammars)
