"""A tiny game of our own in ALFWorld's file format: fetch a mug from one of two places."""

import json

DOMAIN = """(define (domain house) (:requirements :adl) (:types place thing)
  (:predicates (at ?r - place) (on ?o - thing ?r - place) (held ?o - thing) (waited)
    (receptacleAtLocation ?r - place))
  (:action walk :parameters (?from - place ?r - place)
    :precondition (and (at ?from) (not (at ?r))) :effect (and (not (at ?from)) (at ?r)))
  (:action take :parameters (?o - thing ?r - place)
    :precondition (and (at ?r) (on ?o ?r)) :effect (and (not (on ?o ?r)) (held ?o)))
  (:action wait :parameters (?r - place) :precondition (at ?r) :effect (waited)))"""
PROBLEM = """(define (problem fetch) (:domain house)
  (:objects Door_bar_0 Desk_bar_0 Drawer_bar_0 - place Mug_bar_0 - thing)
  (:init (at Door_bar_0) (on Mug_bar_0 {place}_bar_0)
    (receptacleAtLocation Desk_bar_0) (receptacleAtLocation Drawer_bar_0))
  (:goal (held Mug_bar_0)))"""
TEXTS = {
    "intro": "-= Welcome =-\n\nYou see a desk 1 and a drawer 1.\n\nYour task is to: fetch a mug.",
    "walked": "You arrive at {r.name}.",
    "taken": "You pick up the {o.name}.",
    "waited": "Time passes.",
}
ACTIONS = """
action walk { template :: "go to {r}"; feedback :: "#walked#"; }
action take { template :: "take {o} from {r}"; feedback :: "#taken#"; }
action wait { template :: "wait"; feedback :: "#waited#"; }
"""


def write_game(folder, place="Desk", solvable=True):
    rules = json.dumps({name: [{"rhs": text}] for name, text in TEXTS.items()})
    game = {
        "pddl_domain": DOMAIN,
        "grammar": f'grammar :: """\n{rules}\n""";{ACTIONS}',
        "pddl_problem": PROBLEM.format(place=place),
        "solvable": solvable,
    }
    folder.mkdir(parents=True)
    (folder / "game.tw-pddl").write_text(json.dumps(game))
    return folder / "game.tw-pddl"
