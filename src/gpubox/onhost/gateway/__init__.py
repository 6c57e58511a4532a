"""The box's gateway: the distribution's HAProxy, in a unit and a configuration of ours."""
