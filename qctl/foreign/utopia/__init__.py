"""The state that stock utopia-php/queue workers keep beside the shared pending list."""
