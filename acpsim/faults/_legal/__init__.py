"""What the protocol allows. A client must carry on, and lose nothing.

No trigger adds to the reply's text, so a test can expect the same reply under each of these.
"""

from acpsim.faults._legal.pipes import *  # noqa: F403
from acpsim.faults._legal.progress import *  # noqa: F403
from acpsim.faults._legal.requests import *  # noqa: F403
