from tests.generators import command, messages
from tests.generators.messages.check import run_seed

command.run_seeds(messages.__doc__, "--inductor", run_seed)
