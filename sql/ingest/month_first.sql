UPDATE spelled_times SET clock_us = month_first_us WHERE either_way
