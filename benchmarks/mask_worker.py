"""The simulated GPU, noting how long each step's masks kept it waiting."""

import os
import time

from deployments.engine.cpu.paced import PacedWorker


class MaskTimingWorker(PacedWorker):
    """Between these two calls, the synchronous engine does nothing but fill masks."""

    def execute_model(self, scheduler_output):
        output = super().execute_model(scheduler_output)
        self.executed_at = time.perf_counter(), time.process_time()
        return output

    def sample_tokens(self, grammars):
        if grammars is not None:
            spent = time.perf_counter() - self.executed_at[0], time.process_time() - self.executed_at[1]
            with open(os.environ["MASK_TIMES"], "a") as times:
                print(len(grammars.grammar_bitmask), *spent, file=times)
        return super().sample_tokens(grammars)
