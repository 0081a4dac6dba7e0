"""The APIs that the model speaks, one a module."""

from acpsim.services._apis.anthropic import Messages
from acpsim.services._apis.api import Api
from acpsim.services._apis.chat import ChatCompletions
from acpsim.services._apis.gemini import Gemini
from acpsim.services._apis.responses import Responses

APIS: tuple[type[Api], ...] = (Messages, ChatCompletions, Responses, Gemini)
