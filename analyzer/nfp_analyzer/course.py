"""The functions that a connection's first packet meets, as a plan's junctions send it."""

from nfp_analyzer.fields import Direction, Field
from nfp_analyzer.graph import DROP, Outlet
from nfp_analyzer.match import Packet
from nfp_analyzer.passage import look_up
from nfp_analyzer.plan import Plan


class Course:
    """Only a function knows which output it would choose, so each is taken to use its first."""

    def __init__(self, plan: Plan) -> None:
        self._graph = plan.policy.shape
        self._junctions = {(each.name, each.direction): each for each in plan.junctions}
        self._outputs = {f.name: f.outputs[0].name for f in plan.policy.functions if f.outputs}
        self.starts = [self._graph.side(way)[0].name for way in Direction]

    def after(self, node: str, packet: Packet) -> str:
        """The next function, end or sink."""
        direction = Direction(packet[Field.DIRECTION])
        if direction is Direction.FORWARD:
            outlet = Outlet(node, self._outputs.get(node, ""))
            edges = self._graph.outlets.get(outlet, ())
        else:
            outlet, edges = Outlet(node), self._graph.entering[node]
        if junction := self._junctions.get((str(outlet), direction)):
            index = look_up(junction.choice, {**packet, Field.FRAGMENT: 0})
            edges = () if index is None else junction.edges[index:]
        return edges[0].link.head(direction) if edges else DROP
