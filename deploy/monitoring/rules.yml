groups:
  - name: greenroom
    rules:
      - record: greenroom:live_actors
        expr: sum without (activity) (greenroom_actors)

      # For an autoscaler: half as many again while the learner is short of data, up to the number that can work at once;
      # a tenth fewer while actors wait for over half of their time; and otherwise as many as there are.
      - record: greenroom:wanted_actors
        expr: >
          (ceil(1.5 * greenroom:live_actors + 0.1) < greenroom_useful_actors or greenroom_useful_actors)
            and avg_over_time(greenroom_short_of_data[1m]) > 0.5
          or clamp_min(floor(0.9 * greenroom:live_actors), 1)
            and ignoring (activity) avg_over_time(greenroom_actor_time_ratio{activity="waiting"}[5m]) > 0.5
          or greenroom:live_actors

      - alert: GreenroomStalled
        expr: rate(greenroom_env_steps_total[10m]) == 0 and rate(greenroom_updates_total[10m]) == 0
        for: 10m
        annotations:
          summary: The run has taken no step and made no update for 20 minutes.

      - alert: GreenroomLosingActors
        expr: increase(greenroom_lost_actors_total[10m]) > 5 + greenroom:live_actors
        annotations:
          summary: Actors keep dying or going silent.
