from ...adapters.memory.driver import Hits as Hits
