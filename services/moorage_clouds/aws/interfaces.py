"""Lays out a machine's network interfaces, with an EFA on every card that takes one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from moorage_clouds.aws.instance_types import TypeFacts

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import InstanceNetworkInterfaceSpecificationTypeDef as Interface


def lay_out(facts: TypeFacts, subnet: str, security_group: str, *, public: bool) -> list[Interface]:
    def interface(kind: str, card: int, device: int) -> Interface:
        return {
            "InterfaceType": kind,
            "NetworkCardIndex": card,
            "DeviceIndex": device,
            "SubnetId": subnet,
            "Groups": [security_group],
            "DeleteOnTermination": True,
        }

    if facts.efas <= 1:
        return [{**interface("efa" if facts.efas else "interface", 0, 0), "AssociatePublicIpAddress": public}]
    # AWS gives no address to a machine with several interfaces. Where a card takes no EFA, it is the first.
    cards = range(max(facts.network_cards - facts.efas, 0), facts.network_cards)
    return [interface("interface", 0, 0), *(interface("efa-only", card, 0 if card else 1) for card in cards)]
