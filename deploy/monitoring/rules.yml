groups:
  - name: greenroom
    rules:
      - record: greenroom:live_actors
        expr: sum without (activity) (greenroom_actors)

      # For an autoscaler: half as many again while the learner is short of data, and otherwise those who are at work
      # and one more.
      - record: greenroom:wanted_actors
        expr: >
          ceil(1.5 * greenroom:live_actors + 0.1) and avg_over_time(greenroom_short_of_data[1m]) > 0.5
          or
          1 + floor(greenroom:live_actors * ignoring (activity)
            (1 - avg_over_time(greenroom_actor_time_ratio{activity="waiting"}[1m])))

      - alert: GreenroomStalled
        expr: rate(greenroom_env_steps_total[10m]) == 0 and rate(greenroom_updates_total[10m]) == 0
        for: 10m
        annotations:
          summary: The run has taken no step and made no update for 20 minutes.

      - alert: GreenroomLosingActors
        expr: increase(greenroom_lost_actors_total[10m]) > 5 + greenroom:live_actors
        annotations:
          summary: Actors keep dying or going silent.
