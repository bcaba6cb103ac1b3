from collections import Counter

from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from audition.channels.routing import order_of_asking
from audition.records.channels import Lineup, Member


def lineup(fallback=None, **weights):
    members = [Member(submission_id=name, weight=weight) for name, weight in weights.items()]
    return Lineup(members=members, fallback=fallback)


def test_members_are_drawn_by_weight_and_so_are_their_stand_ins():
    orders = [order_of_asking(lineup("z", a=6, b=3, c=1), f"user {n}") for n in range(10_000)]
    first = Counter(order[0] for order in orders)
    assert chisquare([first[name] for name in "abc"], [6000, 3000, 1000]).pvalue > 0.01
    second = Counter(order[1] for order in orders if order[0] == "a")
    assert (
        chisquare([second["b"], second["c"]], [first["a"] * 0.75, first["a"] * 0.25]).pvalue > 0.01
    )
    assert {order[-1] for order in orders} == {"z"}


weights = st.floats(1e-6, 1e6)


@given(st.text(), weights, weights, weights, weights)
def test_a_change_of_one_member_moves_no_user_between_the_others(user, a, b, c, new_c):
    before = order_of_asking(lineup(a=a, b=b, c=c), user)
    after = order_of_asking(lineup(b=b, c=new_c, a=a), user)
    without = order_of_asking(lineup(a=a, b=b), user)
    assert [n for n in before if n != "c"] == [n for n in after if n != "c"] == without
