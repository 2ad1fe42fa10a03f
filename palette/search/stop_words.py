"""English words that say nothing of what a tool does."""

_FUNCTION_WORDS = """
    a an the this that these those each every either neither another any some such both few many
    much more most less several other others own same
    i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his
    himself she her hers herself it its itself they them their theirs themselves
    anybody anyone anything everybody everyone everything nobody nothing somebody someone something
    what whatever when whenever where wherever which whichever who whoever whom whose why how
    am is are was were be been being do does did doing done have has had having
    can cannot could may might must shall should will would
    d ll m re s t ve aren couldn didn doesn don hadn hasn haven isn shouldn wasn weren wouldn
    and or nor but yet so if then else than because although though unless whether while as
    about across against along among around at by during for from into of onto per regarding since
    through throughout to toward towards until upon via with within without
    again already also always anyway even ever here there however just maybe often only perhaps
    quite rather really still therefore thus too very no not etc
"""
_COURTESIES = "please kindly thanks thank hello hi hey ok okay want wants need needs"

STOP_WORDS = frozenset(f"{_FUNCTION_WORDS} {_COURTESIES}".split())

_PARTICLES = "on off up down in out over under above below before after between all"

PARTICLES = frozenset(_PARTICLES.split())
"""Too common to match on, but all that tells `turn_on` from `turn_off`."""

VAGUE_WORDS = """
    able available best better good great nice new current currently specific particular certain
    various different general possible sure right well now today one two first last next
    help assist give provide tell know let like look try use using go come take
    think wonder interested curious wish hope suggest recommend
    thing way kind sort type lot bit information info detail based
"""
"""Common in any request, yet rare enough in a catalogue to pass for telling."""
