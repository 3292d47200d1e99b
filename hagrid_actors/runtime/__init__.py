"""What all the actors stand on: their base class, messages, credits and timer."""
