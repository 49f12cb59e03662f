# Each is the capability think_NAME. `steps` are questions, by the name under which to answer.
analyze_problem:
  purpose: Take a problem apart before solving it.
  steps:
    goal: What would be true once it is solved, and how would you check?
    facts: What have you seen for yourself, and where?
    assumptions: What are you taking on trust?
    unknowns: Which one thing, if you knew it, would change your approach most?
    parts: Into which smaller problems does it fall, and which blocks the others?
  finish: Name the next step, and what you expect it to show.
reframe_problem:
  purpose: State a problem in other ways, to find an easier one.
  steps:
    wider: What is this a means to? State that as the problem.
    narrower: What is the smallest case that still hurts?
    viewpoint: How would its user put it? And whoever maintains it?
    dissolved: Under what change would it no longer matter?
  finish: Choose one statement, and say what it makes easier and what it gives up.
think_reverse:
  purpose: Work backwards from the goal, and from failure.
  steps:
    last_step: It is solved. What happened just before, and before that?
    failure: List three ways to be sure of failing.
    present: Which of those is being done now?
    opposite: What is the opposite of each?
  finish: Name one thing to stop and one to start.
cross_domain_analogy:
  purpose: Borrow a solution from another field.
  steps:
    structure: State the problem with no word of its own field.
    fields: Name three fields that meet this structure, and what each does.
    mapping: For the best one, what stands for what?
    mismatch: Where does the likeness end?
  finish: State the borrowed mechanism in the problem's own words.
bio_inspire:
  purpose: Look at how living things do the same job.
  steps:
    function: What must be done, as one verb and its object?
    organisms: Which organisms do that under like constraints? Mark what you are unsure of.
    principle: By what principle, leaving the biology out?
    price: What do they pay for it?
  finish: Sketch one design on that principle, with its price.
indirect_strategy:
  purpose: Reach a goal without meeting its obstacle head on.
  steps:
    obstacle: What resists, and what keeps it in place?
    bypass: Which route never meets it?
    conditions: What small change nearby would make it give way?
    timing: Is it easier earlier, later, or in pieces?
  finish: Compare the best indirect route with the direct one. Neither may go round a rule of the owner's.
break_constraints:
  purpose: Tell real constraints from habits.
  steps:
    list: List each constraint, and who or what imposes it.
    kinds: Which are laws, which the owner's decisions, and which mere habit?
    without: What becomes possible without each habit?
    within: How much of that can be had with the real ones kept?
  finish: Name the habit to drop. A decision of the owner's is for them to change.
idea_collision:
  purpose: Combine ideas that seem not to belong together.
  steps:
    pair: Choose the two ideas that lie furthest apart.
    cores: What makes each work?
    crossings: Apply each one's core to the other's weakness.
    surprise: What can a crossing do that neither could?
  finish: Keep one crossing, or say why none is better than its parents.
generate_mechanisms:
  purpose: Find several ways in which a thing could work.
  steps:
    effect: What goes in, and what must come out?
    mechanisms: Give four that differ in kind, such as preventing, detecting, tolerating and repairing.
    needs: What must hold for each?
    failures: How does each fail, and would anyone notice?
  finish: Rank them by simplicity, and take the first that suffices.
challenge_idea:
  purpose: Try to break an idea before relying on it.
  steps:
    strongest: State it in its strongest form.
    weakest: Which assumption carries most, on the least evidence?
    counterexample: Give a concrete input or situation in which it fails.
    rival: What simpler idea explains or achieves as much?
  finish: Keep, amend or drop it, and say what would change your mind.
synthesize_ideas:
  purpose: Make one proposal out of several.
  steps:
    common: On what do they agree?
    conflicts: Where can they not all be right?
    criteria: What decides those conflicts?
    kept: What is worth keeping from each?
  finish: Write the one proposal, and list what it leaves out.
experiment_design:
  purpose: Plan the cheapest test that could prove you wrong.
  steps:
    hypothesis: What do you claim, in a form that can be false?
    measure: What will you measure, and against what baseline?
    controls: What else could cause that result, and how is it held still?
    threshold: Which result means no? Decide now.
  finish: Write the steps or commands, and what follows from each outcome.
unconventional_solve:
  purpose: Go through the other worksheets in turn, when the plain approach has failed.
  steps:
    understand: Do think_analyze_problem, then think_reframe_problem.
    loosen: Do think_break_constraints, then think_think_reverse.
    invent: Do think_cross_domain_analogy, then think_generate_mechanisms.
    choose: Do think_challenge_idea on the best two, then think_synthesize_ideas.
  finish: Do think_experiment_design on what is left.
